"""What the commands do: plan, launch, score again, audit. It emits events and prints nothing."""
