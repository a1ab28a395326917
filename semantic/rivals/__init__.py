"""The learned rivals that SC-GIR is compared with, and two bounds."""
