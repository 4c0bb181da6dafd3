"""The head has no CPUs, so these tasks make Ray ask watchbill for nodes."""

import ray


@ray.remote
def square(number):
    return number**2


@ray.remote(resources={"solver": 1})
def add(*numbers):
    return sum(numbers)


ray.init(address="auto")
total = ray.get(add.remote(*(square.remote(number) for number in range(1, 11))))
print(f"The squares of 1 to 10 add up to {total}")
