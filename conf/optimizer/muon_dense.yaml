defaults:
  - muon
  - _self_

dense: true  # Muon also updates large dense layers, such as EnDeC's F1
