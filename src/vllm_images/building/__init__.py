"""Choose a builder, pass the gate, build the image and publish it."""
