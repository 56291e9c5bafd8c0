"""The runtime of BizBuddy. It knows nothing of pages or requests.

Importing this package loads nothing else, so that the compiler starts without Django.
"""
