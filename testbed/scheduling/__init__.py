"""The scheduler in the testbed: its commands, and its loop around a link."""
