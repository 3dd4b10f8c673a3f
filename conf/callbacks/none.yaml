# Add your own with +callbacks.NAME._target_=MODULE.CLASS, and several of these with callbacks=[A,B].
{}
