"""The summary of the data that an audit's report displays."""
