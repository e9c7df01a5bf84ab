"""The operations behind the commands: reconstruct, evaluate, adopt and synth."""
