"""Speed, memory, growth and accuracy, measured. `python -m bench --help` lists the studies."""
