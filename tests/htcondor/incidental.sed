# What differs between any two pools: padding, times, load and the system's version.
s/ +/ /g
s/ $//
s/^-- Schedd: .*/-- Schedd/
s|[0-9]+/[0-9]+ [0-9]{2}:[0-9]{2}|DATE|g
s/[0-9]+\+[0-9]{2}:[0-9]{2}:[0-9]{2}/TIME/g
s/(TIME [A-Z] -?[0-9]+) [0-9.]+/\1 SIZE/
s/ [0-9]+\.[0-9]+ (Ui|[0-9]+ TIME)/ LOAD \1/
s|x64/[A-Za-z0-9]+|PLATFORM|

# The differences that docs/htcondor.md gives: advice, the names of slots, and where quotes stand in arguments.
/^\[stderr\] grid: warning: /d
s/slot1_[0-9]+@/slot1@/
/ DATE /s/'//g
