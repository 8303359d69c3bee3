"""Tests of how the bridge sets up and looks after Pulsar's topics."""
