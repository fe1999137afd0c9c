"""Distribution shift and extrapolation.

Every analysis compares a reference sample, such as train, with a current sample, such as test or deploy.
"""
