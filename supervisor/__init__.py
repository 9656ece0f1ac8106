"""Process supervision: is an agent really running?"""
