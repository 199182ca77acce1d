"""A .pte to the IR. No later stage of the back end knows the file."""
