"""Gamepads, as SDL's own virtual devices."""

import ctypes
from pathlib import Path

import pygame
import pytest

from hitl_gym.drawing.window import Window
from hitl_gym.views.devices import Devices

LIBRARIES = sorted(Path(pygame.__file__).parents[1].glob("pygame_ce.libs/libSDL2-2*"))
pytestmark = pytest.mark.skipif(not LIBRARIES, reason="only Linux wheels keep SDL there")
GAMEPAD, WHEEL, END = 1, 2, 32767


@pytest.fixture
def plug(monkeypatch):
    """Attach a device with six axes. The result moves some, and gives what the sticks then read."""
    monkeypatch.setenv("SDL_JOYSTICK_ALLOW_BACKGROUND_EVENTS", "1")
    sdl, window = ctypes.CDLL(str(LIBRARIES[0])), Window("test", (8, 8), 60)
    sdl.SDL_JoystickOpen.restype = ctypes.c_void_p
    devices = Devices(window, 4)

    class Guid(ctypes.Structure):
        _fields_ = (("data", ctypes.c_uint8 * 16),)

    def attach(kind, rest, layout=None):
        index = sdl.SDL_JoystickAttachVirtual(kind, 6, 0, 0)
        if layout:
            sdl.SDL_JoystickGetDeviceGUID.restype = Guid
            guid = bytes(sdl.SDL_JoystickGetDeviceGUID(index).data).hex()
            assert sdl.SDL_GameControllerAddMapping(f"{guid},pad,{layout}".encode()) >= 0
        handle = ctypes.c_void_p(sdl.SDL_JoystickOpen(index))

        def move(axes):
            for axis, value in axes.items():
                sdl.SDL_JoystickSetVirtualAxis(handle, axis, ctypes.c_int16(value))
            devices.poll(0.1)
            return devices.poll(0.1).round(3).tolist()

        assert move(rest) == [0, 0, 0, 0]
        return move

    yield attach
    devices.close()
    window.close()


def test_a_gamepads_sticks_are_found_by_its_mapping_and_its_triggers_are_no_input(plug):
    xbox = "leftx:a0,lefty:a1,lefttrigger:a2,rightx:a3,righty:a4,righttrigger:a5"
    move = plug(GAMEPAD, {2: -END, 5: -END}, xbox)
    assert move({2: END}) == move({2: -END}) == [0, 0, 0, 0]
    assert move({1: -END, 3: END, 4: END}) == [0, 1, 1, -1]


def test_an_unknown_devices_pedal_counts_from_where_it_rests(plug):
    move = plug(WHEEL, {1: END, 2: -END})
    assert move({0: -END, 1: -END, 2: END}) == [-1, 1, 1, 0]
    assert move({0: 0, 1: END, 2: -END}) == [0, 0, 0, 0]
