"""The tutorials' views."""
