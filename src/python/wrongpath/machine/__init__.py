"""One simulated machine: starting it, serving its guest, and recording what it did."""
