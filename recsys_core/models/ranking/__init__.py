"""Models that rank items from implicit feedback.

B is the 0/1 matrix of users by items, b is one user's row, and d_u and d_i are B's row and column sums.
"""
