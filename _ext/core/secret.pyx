"""This process's random key for hash tables, so that no input can be chosen to collide in them."""

import os

from libc.string cimport memcpy


cdef bytes seed = os.urandom(sizeof(secret))
memcpy(secret, <const char*>seed, sizeof(secret))
