image: ""
maxConnections: 20
