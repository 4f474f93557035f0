"""How the step time went over the whole job, from the log that each rank keeps."""
