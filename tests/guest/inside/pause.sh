# Makes the FIFO /tmp/$1, and waits until the test writes a line to it.
mkfifo "/tmp/$1"
read -r _ <"/tmp/$1"
