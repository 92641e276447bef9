name: earthquakes
