"""BPG pictures, and the digital baseline that sends them."""
