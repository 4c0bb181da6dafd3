"""The parts of watchbill.integrations.ray."""
