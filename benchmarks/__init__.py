"""Speed and memory beside the peers. docs/speed.md says how to run these."""
