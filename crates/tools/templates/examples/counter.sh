#!/bin/bash
# A program that can be stopped and resumed. It slowly adds up 1 to 200, and saves at every 50 and on USR1.
trap 'is_asked=yes' USR1
count=0 sum=0
if [ "$RESUME_FROM" ]; then
    count=$(<"$RESUME_FROM/count") sum=$(<"$RESUME_FROM/sum")
    echo "going on from $count"
fi

while ((count < 200)); do
    sleep 0.02
    ((count += 1, sum += count))
    if [ "$is_asked" ] || ((count % 50 == 0)); then
        echo $count >"$SAVE_TO/count"
        sleep 0.5 # A real program's state takes a while to write, and it may be killed meanwhile.
        echo $sum >"$SAVE_TO/sum"
        exit 75
    fi
done
echo "the sum is $sum"
