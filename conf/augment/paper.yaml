mirror: true
rotate: 36.0
