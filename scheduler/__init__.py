"""The scheduler: the system model, its exact optimum, and DDPG-EI."""
