"""A burst OFDM modem for arbitrary complex symbols."""
