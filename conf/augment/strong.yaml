mirror: true
rotate: 25.0
zoom: 0.1
shift: 0.06
crop: 0.25
restyle: 0.75
lesions: 0.3
