"""The measurements that several experiments share."""
