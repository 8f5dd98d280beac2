"""The loop schedules of row programs, one for each way in which rows can lie in memory."""
