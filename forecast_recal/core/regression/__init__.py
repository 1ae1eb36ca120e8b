"""JOINED: describe this folder."""
