"""The SQL front end: follows the columns of queries to the rows that they read."""
