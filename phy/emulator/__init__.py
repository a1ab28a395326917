"""An emulated Pluto: the software radio, served on loopback in the iiod protocol."""
