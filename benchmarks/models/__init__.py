"""Time, memory and accuracy of the models, beside those of other libraries."""
