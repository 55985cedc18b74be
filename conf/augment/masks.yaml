# The mask transforms, which require model.outline=true. docs/outlines.md describes each of them.
mirror: true
rotate: 20.0
zoom: 0.15
shift: 0.06
crop: 0.25
restyle: 0.45
paste: 0.5
recolour: 0.2
oedema: 0.45
halves: 0.4
shrink: 0.2
invert: 0.15
enhance: 0.6
coarsen: 0.2
narrow: 1.0
crown: 0.08
