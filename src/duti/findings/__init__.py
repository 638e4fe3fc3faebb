"""Result types, and the steps from a detector's row probabilities to findings and corrections."""
