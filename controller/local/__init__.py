"""The host side of the local provider: real Linux hosts on this machine."""
