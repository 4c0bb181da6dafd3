"""`watchbill start` and `watchbill stop`: one account's service, in the background."""
