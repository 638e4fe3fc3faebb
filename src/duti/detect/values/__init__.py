"""Evidence from repeated values, which the learners miss: keys, spellings, formats and blanks."""
