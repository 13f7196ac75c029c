"""What is measured of an answer, and the features that heads weigh."""
