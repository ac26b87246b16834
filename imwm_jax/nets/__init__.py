"""Network layers that know nothing about planning."""
