"""From files and data frames to tables of numbers.

None of these makes a difference:

- the separator (comma, semicolon, tab, bar or spaces), a decimal comma, or marks between thousands;
- a name's letter case, its spaces, `_` or `-`, or a unit after it in brackets;
- up to 200 lines of titles above the header, a row of units below it, blank rows, `#` comments, or
  a last row labelled `Total`;
- CSV files that were joined end to end, each of which is read by its own header;
- the order of columns, trials whose rows are interleaved, or a row that was logged twice;
- line breaks in a quoted cell or name, or a stray quote that would swallow the rows below it.

These are refused, with the file and the row: an empty cell, NaN, a word among numbers, time that
runs backwards, and a number such as `1,250` whose meaning nothing else in the file settles.

Without a column `t`, one called `time` or `timestamp` serves. One such as `time_ms` needs that
`time_unit`. A trial's label that recurs in another file or group is another trial. The exports of
`rostopic echo -p`, bagpy and PlotJuggler are read as saved, and those of `ros2 topic echo --csv` by
number, as in `"x": "odom.4"`.

A CSV file may be compressed as `.gz`, and an Excel file must be `.xlsx`. A LeRobot folder may be of
version 2 or 3, and each of its episodes is a trial. Of a bag, only the topics that hold a wanted
column are read.
"""
