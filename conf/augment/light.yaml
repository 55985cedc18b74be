mirror: true
rotate: 25.0
zoom: 0.15
shift: 0.08
gamma: 0.3
