"""SC-GIR: a label-free semantic encoder, a channel coder and a task head."""
