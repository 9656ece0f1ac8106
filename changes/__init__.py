"""Change control: who approved which commit?"""
