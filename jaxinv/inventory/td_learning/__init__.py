"""The Q-functions and defaults of the TD learners on problems with one order quantity."""
