"""Load this package's classes from files in format version 1."""

from cleverly.learners.protocol import LibraryMember
from cleverly.serialization import register_renamed

register_renamed("learners.Member", LibraryMember, dropped="error")
