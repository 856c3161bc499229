"""Error texts that several commands share. Clients match on them, so they are Redis's."""

ARITY = "ERR wrong number of arguments for '{command}' command"
NOT_FLOAT = "ERR value is not a valid float"
NOT_INTEGER = "ERR value is not an integer or out of range"
OUT_OF_MEMORY = "OOM command not allowed when used memory > 'maxmemory'."
SYNTAX = "ERR syntax error"
WRONG_TYPE = "WRONGTYPE Operation against a key holding the wrong kind of value"
