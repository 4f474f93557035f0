"""What changed between two runs, and is it more than noise?"""
