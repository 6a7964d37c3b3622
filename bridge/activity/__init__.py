"""What people are shown of a turn's work. The model never reads it.

`narrator` turns the turn's events into steps. `in_reply` puts them in a reply and takes them out of the
history again. `report.feed` delivers them to those who watch live.
"""
