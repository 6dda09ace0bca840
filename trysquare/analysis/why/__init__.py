"""Why a cell differs: what its runs did that the reference's did not. It explores, and gives no verdict."""
