"""What a command table plugs into."""

# Hosts take the version from here, since `probds` itself would also give them every structure.
from probds import __version__ as __version__
